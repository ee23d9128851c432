# cctz is linked, since it has only a C++ interface. It is small and needs no further library.
EXTRA_LINK += -lcctz
