"""gov adopt"""
