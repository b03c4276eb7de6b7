/* Stands in for libuv, where conda-forge's is not served for the other system. */
#ifdef __cplusplus
extern "C"
#endif
unsigned uv_version(void);
