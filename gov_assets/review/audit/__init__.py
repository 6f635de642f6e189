"""gov audit"""
