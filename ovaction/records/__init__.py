"""What `results.json` holds. A `Result` says what happened; a `Judged` adds what that means for the merge."""
