"""gov codeowners"""
