from agentguard.cli.main import main

main(prog_name="agentguard")
