"""How closely the physics and the tasks follow MuJoCo C."""
