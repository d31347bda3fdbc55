"""Where two solids touch, as MuJoCo finds it. Each file has the colliders of one family of shapes."""
