"""From draws to means with standard errors. Nothing here knows of problems or policies."""
