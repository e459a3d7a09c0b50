"""The demo: a whole deployment on this machine, and a script that is played against it."""
