// Whether the coroutine at that address has nearly all of its stack to spare.
bool frames_have_room(uintptr_t thread);
