/* A libcuda.so.1 whose functions are those of fake_driver.py, so that tests go through NVIDIA's real bindings. */

int PyGILState_Ensure(void);
void PyGILState_Release(int);
int PyRun_SimpleString(const char *);

void *(*look_up)(const char *); /* fake_driver sets this when it is imported. */

int cuGetProcAddress_v2(const char *name, void **function, int version, unsigned long flags, int *status) {
  if (!look_up) {
    int state = PyGILState_Ensure();
    PyRun_SimpleString("import fake_driver");
    PyGILState_Release(state);
  }
  *function = look_up(name);
  return 0;
}
