"""Campaigns, plans and workers, kept as files in the user's state folder."""
