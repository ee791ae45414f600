// A Node addon for the system calls that Node has no function for.
#include <errno.h>
#include <node_api.h>
#include <stdint.h>
#include <unistd.h>

static int64_t word_of(napi_env env, napi_value value) {
  void *address;
  int64_t number = 0;
  if (napi_get_value_int64(env, value, &number) == napi_ok) return number;
  return napi_get_typedarray_info(env, value, NULL, NULL, &address, NULL, NULL) == napi_ok ? (int64_t)address : 0;
}

static napi_value number_of(napi_env env, int64_t word) {
  napi_value number = NULL;
  napi_create_int64(env, word, &number);
  return number;
}

// (number, a, b, c): each argument is a number or a typed array. A failure is the negated errno.
static napi_value call(napi_env env, napi_callback_info info) {
  size_t count = 4;
  napi_value given[4];
  napi_get_cb_info(env, info, &count, given, NULL, NULL);
  long result = syscall(word_of(env, given[0]), word_of(env, given[1]), word_of(env, given[2]), word_of(env, given[3]));
  return number_of(env, result < 0 ? -errno : result);
}

static napi_value address_of(napi_env env, napi_callback_info info) {
  size_t count = 1;
  napi_value given;
  napi_get_cb_info(env, info, &count, &given, NULL, NULL);
  return number_of(env, word_of(env, given));
}

NAPI_MODULE_INIT() {
  napi_property_descriptor functions[] = {{.utf8name = "call", .method = call}, {.utf8name = "addressOf", .method = address_of}};
  return napi_define_properties(env, exports, 2, functions) == napi_ok ? exports : NULL;
}
