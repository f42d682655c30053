cache: work/cache.zarr
out: work/run
