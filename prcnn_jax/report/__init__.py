"""Tables, files, pictures and pages for people."""
