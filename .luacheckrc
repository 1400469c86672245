std = "lua54"
max_line_length = 100
exclude_files = { "build", "**/node_modules" }
-- A hook is a method whether or not it looks at its exchange.
self = false
