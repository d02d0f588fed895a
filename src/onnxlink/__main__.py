from onnxlink.cli.app import main

main()
