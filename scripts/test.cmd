@echo off
rem Set up .venv if need be, and run the tests that are meant for Windows. Arguments go to pytest.
setlocal
call "%~dp0environment.cmd" platform-test
if errorlevel 1 exit /b 2
cd /d "%ROOT%"
"%VENV%\Scripts\python.exe" -m pytest --quiet tests\plugins\cpu tests\core\device tests\core\executor tests\core\frontends tests\core\cli %*
