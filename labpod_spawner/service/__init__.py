"""The Hub service: the API and the workspace pages."""
