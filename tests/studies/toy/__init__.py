"""A whole study in one folder: how long does each arm take to boot?"""
