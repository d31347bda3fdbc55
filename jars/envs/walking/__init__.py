"""Any legged robot follows a joystick: `anatomy` reads it, `gait` moves its feet, `task` judges it."""
