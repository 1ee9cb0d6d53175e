"""Pure models: closed forms, limiters and the simulator. No files, no printing."""
