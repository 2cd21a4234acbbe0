"""Copies of a program that report or vary what it does."""
