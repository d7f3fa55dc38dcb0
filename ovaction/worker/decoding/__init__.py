"""Language models, run as their users run them: a prompt, and then token by token through the cache."""
