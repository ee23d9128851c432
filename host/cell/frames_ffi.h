// Whether the coroutine at that address is far from overflowing its stack.
bool frames_have_room(uintptr_t thread);
