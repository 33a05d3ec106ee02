"""What users declare: signatures, agents, tools, routers and modules."""
