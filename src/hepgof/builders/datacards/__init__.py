"""Datacards of CMS Combine."""
