# Every setting is the default. run.sh adds the paths.
