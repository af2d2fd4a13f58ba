"""The building blocks with which builders state their priors."""
