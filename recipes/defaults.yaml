# Every setting is the default. The scripts that use this add the data.
