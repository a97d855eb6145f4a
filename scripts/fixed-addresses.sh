# Older sanitizers crash at start-up under the address randomisation of newer kernels.
# Sets `fixed` to a command prefix that turns it off, where that is allowed.
fixed=(setarch "$(uname -m)" -R)
"${fixed[@]}" true 2>/dev/null || fixed=(env)
