from nnexport.cli import main

raise SystemExit(main())
