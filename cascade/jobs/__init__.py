"""Answers a file of prompts, on this machine or on Ray."""
