"""`doctor --trial`: one real refresh, what it shows of our guesses, and a recording that tests replay."""
