"""Patches to the layers other than attention: linear, experts, GDN and embeddings."""
