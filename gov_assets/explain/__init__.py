"""gov explain"""
