PARAMETERS = {"Algorithm": "ppo", "Env": "CartPole-v1", "Timesteps": "0", "Seed": "0"}
PARAMETERS |= {"Device": "auto", "EvaluationEpisodes": "1"}
