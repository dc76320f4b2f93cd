"""The server behind `mousehive ui`, and in `static` its page."""
