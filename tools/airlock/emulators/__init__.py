"""How to start each emulator. Both modules offer `model`, `arguments` and `is_complaint`."""
