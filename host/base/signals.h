#pragma once

// Makes SIGPIPE and SIGXFSZ come back as errors from the write that met them. They are caught, since a child process
// would inherit their being ignored. Call it again after a library's function that has either ignored.
void signals_survive_failed_writes(void);
