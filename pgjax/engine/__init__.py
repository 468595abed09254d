"""From draws to an estimate with standard errors. Nothing here knows of problems or policies."""
