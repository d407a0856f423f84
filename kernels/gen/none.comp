// Each case brings its own kernel.
