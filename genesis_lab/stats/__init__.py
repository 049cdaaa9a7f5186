"""Statistics on boots. Pure functions, which both a study and its analysis may call."""
