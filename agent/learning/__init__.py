"""Networks, losses, replay and the learner."""
