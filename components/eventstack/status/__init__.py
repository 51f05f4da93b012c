"""`eventstack status`. survey.py has each entry's kind answer for it, and the other modules print what they said."""
