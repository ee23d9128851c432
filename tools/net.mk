EXTRA_LINK += -lwslay
# Debian 12 ships llhttp only as source. Which form there is shows only once the packages are installed, so the answer
# is a file, and make starts again when it has made that.
ifneq ($(MAKECMDGOALS),clean)
-include build/llhttp.mk
endif
build/llhttp.mk: | build/packages/build
	@echo "HAS_LIBLLHTTP := $$(pkg-config --exists libllhttp && echo yes)" >$@

ifeq ($(HAS_LIBLLHTTP),yes)
LIBRARIES += libllhttp
else
EXTRA_INCLUDES += -I/usr/share/include/llhttp
EXTRA_SOURCES += $(addprefix /usr/share/llhttp/,api.c http.c llhttp.c)
endif

# The peer and the clients of the feed benchmark use `ws`.
bench: build/npm/test
