"""The explorer's page: its JavaScript modules, and the data that they show."""
