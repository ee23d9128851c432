// The name of the module that is `number` among those directly below `prefix`, such as "eddy.connectors.", counted from
// 0. NULL if there are no more.
const char *embedded_below(const char *prefix, int32_t number);
