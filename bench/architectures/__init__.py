"""Tiny models of many architectures, in dart and in plain transformers."""
