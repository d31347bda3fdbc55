"""The scores that training reaches, and how soon."""
