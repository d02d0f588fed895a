from onnxlink.cli import main

main()
