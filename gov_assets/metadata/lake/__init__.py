"""Descriptions and tags in the lake."""
