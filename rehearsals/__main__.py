import sys

from rehearsals import source

sys.exit(source.main(sys.argv[2:]))
