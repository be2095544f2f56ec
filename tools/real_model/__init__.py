"""`make real-model`: an agent on a real, very small model that llama.cpp serves on this machine."""
