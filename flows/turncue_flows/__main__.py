from turncue_flows.cli import main

if __name__ == "__main__":
    main()
